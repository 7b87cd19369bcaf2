// Version 2 adds `stride` and `let`.
"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f64[n, m]>):
  "opkiln.stride"(%x) {axis = 0 : i64, symbol = #opkiln.size<down>} : (!opkiln.tensor<f64[n, m]>) -> ()
  "opkiln.stride"(%x) {axis = 1 : i64, symbol = #opkiln.size<across>} : (!opkiln.tensor<f64[n, m]>) -> ()
  "opkiln.check"() {condition = #opkiln.size<eq(across, 8)>, error = "ValueError", message = "the last axis has a stride of {} bytes", sizes = [#opkiln.size<across>]} : () -> ()
  "opkiln.let"() {name = #opkiln.size<twice>, value = #opkiln.size<2 * down>} : () -> ()
  %0 = "opkiln.size"() {value = #opkiln.size<twice - down>} : () -> !opkiln.tensor<i64[]>
  "opkiln.return"(%0) : (!opkiln.tensor<i64[]>) -> ()
}) {arg_names = ["x"], sym_name = "row_stride", version = 2 : i64} : () -> ()
