"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n]>):
  %0 = "opkiln.bitcast"(%x) {dtype = #opkiln.dtype<u32>} : (!opkiln.tensor<f32[n]>) -> !opkiln.tensor<u32[n]>
  "opkiln.return"(%0) : (!opkiln.tensor<u32[n]>) -> ()
}) {arg_names = ["x"], sym_name = "bits", version = 3} : () -> ()
