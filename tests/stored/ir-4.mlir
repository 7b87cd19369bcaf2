"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n]>, %ranks: !opkiln.tensor<i64[k]>):
  %0 = "opkiln.arrange"(%x) {descending = 1 : i64} : (!opkiln.tensor<f32[n]>) -> !opkiln.tensor<f32[n]>
  %1 = "opkiln.order"(%x, %ranks) {descending = 0 : i64} : (!opkiln.tensor<f32[n]>, !opkiln.tensor<i64[k]>) -> !opkiln.tensor<i64[n]>
  "opkiln.return"(%0, %1) : (!opkiln.tensor<f32[n]>, !opkiln.tensor<i64[n]>) -> ()
}) {arg_names = ["x", "ranks"], sym_name = "ordered", version = 4} : () -> ()
"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n]>, %w: !opkiln.tensor<f32[3]>):
  %0 = "opkiln.constant"() {value = dense<0.0> : tensor<f32>} : () -> !opkiln.tensor<f32[]>
  %1 = "opkiln.window"(%x, %0) {afters = [1], axes = [0], befores = [1], dilations = [1], steps = [2], widths = [3]} : (!opkiln.tensor<f32[n]>, !opkiln.tensor<f32[]>) -> !opkiln.tensor<f32[floordiv(n - 1, 2) + 1, 3]>
  %2 = "opkiln.contract"(%1, %w) {left = [0, -1], right = [-1]} : (!opkiln.tensor<f32[floordiv(n - 1, 2) + 1, 3]>, !opkiln.tensor<f32[3]>) -> !opkiln.tensor<f32[floordiv(n - 1, 2) + 1]>
  "opkiln.return"(%2) : (!opkiln.tensor<f32[floordiv(n - 1, 2) + 1]>) -> ()
}) {arg_names = ["x", "w"], sym_name = "filtered", version = 4} : () -> ()
