"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n]>, %ranks: !opkiln.tensor<i64[k]>):
  %0 = "opkiln.arrange"(%x) {descending = 1 : i64} : (!opkiln.tensor<f32[n]>) -> !opkiln.tensor<f32[n]>
  %1 = "opkiln.order"(%x, %ranks) {descending = 0 : i64} : (!opkiln.tensor<f32[n]>, !opkiln.tensor<i64[k]>) -> !opkiln.tensor<i64[n]>
  "opkiln.return"(%0, %1) : (!opkiln.tensor<f32[n]>, !opkiln.tensor<i64[n]>) -> ()
}) {arg_names = ["x", "ranks"], sym_name = "ordered", version = 4} : () -> ()
