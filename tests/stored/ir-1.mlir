// Version 1 of the IR text, as people write it. Every later release must load and run this file.

// The running sums of each column, scaled.
"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n, m]>, %scale: !opkiln.scalar<f32>):
  %zero = "opkiln.constant"() {value = dense<0.0> : tensor<f32>} : () -> !opkiln.tensor<f32[]>
  %zeros = "opkiln.expand"(%zero) {shape = [#opkiln.size<m>]}
      : (!opkiln.tensor<f32[]>) -> !opkiln.tensor<f32[m]>
  %r:2 = "opkiln.for"(%zeros) <{count = #opkiln.size<n>, counter = #opkiln.size<i>, axes = [0]}> ({
  ^bb0(%sum: !opkiln.tensor<f32[m]>):
    %0 = "opkiln.slice"(%x) {axis = 0, start = #opkiln.size<i>, size = 1}
        : (!opkiln.tensor<f32[n, m]>) -> !opkiln.tensor<f32[1, m]>
    %row = "opkiln.reshape"(%0) {shape = [-1]} : (!opkiln.tensor<f32[1, m]>) -> !opkiln.tensor<f32[m]>
    %new = "opkiln.map"(%sum, %row) {fn = "add"}
        : (!opkiln.tensor<f32[m]>, !opkiln.tensor<f32[m]>) -> !opkiln.tensor<f32[m]>
    %y = "opkiln.map"(%new, %scale) {fn = "multiply"}
        : (!opkiln.tensor<f32[m]>, !opkiln.scalar<f32>) -> !opkiln.tensor<f32[m]>
    "opkiln.yield"(%new, %y) : (!opkiln.tensor<f32[m]>, !opkiln.tensor<f32[m]>) -> ()
  }) : (!opkiln.tensor<f32[m]>) -> (!opkiln.tensor<f32[m]>, !opkiln.tensor<f32[n, m]>)
  "opkiln.return"(%r#0, %r#1) : (!opkiln.tensor<f32[m]>, !opkiln.tensor<f32[n, m]>) -> ()
}) {sym_name = "running_sums", version = 1} : () -> ()

// Doubles each element but the first until it is 100 or more.
"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<i32[n]>):
  %rest = "opkiln.slice"(%x) {axis = -1, start = 1}
      : (!opkiln.tensor<i32[n]>) -> !opkiln.tensor<i32[max(n - 1, 0)]>
  %limit = "opkiln.constant"() {value = dense<100> : tensor<i32>} : () -> !opkiln.tensor<i32[]>
  %small = "opkiln.map"(%rest, %limit) {fn = "less"}
      : (!opkiln.tensor<i32[max(n - 1, 0)]>, !opkiln.tensor<i32[]>) -> !opkiln.tensor<bool[max(n - 1, 0)]>
  %last = "opkiln.while"(%small, %rest) ({
  ^bb0(%running: !opkiln.tensor<bool[max(n - 1, 0)]>, %s: !opkiln.tensor<i32[max(n - 1, 0)]>):
    %twice = "opkiln.map"(%s, %s) {fn = "add"}
        : (!opkiln.tensor<i32[max(n - 1, 0)]>, !opkiln.tensor<i32[max(n - 1, 0)]>) -> !opkiln.tensor<i32[max(n - 1, 0)]>
    %again = "opkiln.map"(%twice, %limit) {fn = "less"}
        : (!opkiln.tensor<i32[max(n - 1, 0)]>, !opkiln.tensor<i32[]>) -> !opkiln.tensor<bool[max(n - 1, 0)]>
    "opkiln.yield"(%again, %twice) : (!opkiln.tensor<bool[max(n - 1, 0)]>, !opkiln.tensor<i32[max(n - 1, 0)]>) -> ()
  }) : (!opkiln.tensor<bool[max(n - 1, 0)]>, !opkiln.tensor<i32[max(n - 1, 0)]>) -> !opkiln.tensor<i32[max(n - 1, 0)]>
  "opkiln.return"(%last) : (!opkiln.tensor<i32[max(n - 1, 0)]>) -> () loc("doubling.py":7:5)
}) {sym_name = "doubled", version = 1, arg_names = ["numbers"], returns_tuple = true} : () -> ()

// And as opkiln prints it: every other op, and then a loop with checks in it.
"opkiln.func"() ({
^bb0(%x: !opkiln.tensor<f32[n, 3]>, %rows: !opkiln.tensor<i64[m]>, %stop: !opkiln.scalar<i32>):
  "opkiln.read"(%stop) {symbol = #opkiln.size<stop>} : (!opkiln.scalar<i32>) -> ()
  %0 = "opkiln.slice"(%x) {axis = 0 : i64, size = #opkiln.size<floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2)>, start = 1 : i64, step = 2 : i64} : (!opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2), 3]>
  %1 = "opkiln.reduce"(%rows) {axes = [0], fn = "min"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
  %2 = "opkiln.reduce"(%rows) {axes = [0], fn = "max"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
  "opkiln.read"(%1) {symbol = #opkiln.size<value0>} : (!opkiln.tensor<i64[]>) -> ()
  "opkiln.read"(%2) {symbol = #opkiln.size<value1>} : (!opkiln.tensor<i64[]>) -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), le(-n, value0))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value0>, #opkiln.size<n>]} : () -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(value1, n))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value1>, #opkiln.size<n>]} : () -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(0, n))>, error = "IndexError", message = "cannot take elements from a zero-size axis of shape ({}, {})", sizes = [#opkiln.size<n>, 3]} : () -> ()
  %3 = "opkiln.gather"(%x, %rows) {axis = 0 : i64} : (!opkiln.tensor<f32[n, 3]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<f32[m, 3]>
  %4 = "opkiln.constant"() {value = dense<[1.0, -0.5, 1.0e-06]> : tensor<3xf32>} : () -> !opkiln.tensor<f32[3]>
  %5 = "opkiln.expand"(%4) {shape = [#opkiln.size<m>, 3]} : (!opkiln.tensor<f32[3]>) -> !opkiln.tensor<f32[m, 3]>
  %6 = "opkiln.map"(%3, %5) {fn = "multiply"} : (!opkiln.tensor<f32[m, 3]>, !opkiln.tensor<f32[m, 3]>) -> !opkiln.tensor<f32[m, 3]>
  %7 = "opkiln.concat"(%0, %6) {axis = 0 : i64} : (!opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2), 3]>, !opkiln.tensor<f32[m, 3]>) -> !opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>
  %8 = "opkiln.constant"() {value = dense<2.0> : tensor<f32>} : () -> !opkiln.tensor<f32[]>
  %9 = "opkiln.expand"(%8) {shape = [#opkiln.size<floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2)>]} : (!opkiln.tensor<f32[]>) -> !opkiln.tensor<f32[floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2)]>
  %10 = "opkiln.reshape"(%9) {shape = [#opkiln.size<floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2)>, 1]} : (!opkiln.tensor<f32[floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2)]>) -> !opkiln.tensor<f32[floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2), 1]>
  %11 = "opkiln.insert"(%7, %10) {starts = [1, 0], steps = [2, 1]} : (!opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>, !opkiln.tensor<f32[floordiv(max(floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m - 1, 0) + 1, 2), 1]>) -> !opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>
  "opkiln.check"() {condition = #opkiln.size<lt(0, n)>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [0, #opkiln.size<n>]} : () -> ()
  %12 = "opkiln.slice"(%x) {axis = 0 : i64, size = 1 : i64, start = 0 : i64, step = 1 : i64} : (!opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<f32[1, 3]>
  %13 = "opkiln.reshape"(%12) {shape = [3]} : (!opkiln.tensor<f32[1, 3]>) -> !opkiln.tensor<f32[3]>
  %14 = "opkiln.constant"() {value = dense<2> : tensor<i64>} : () -> !opkiln.tensor<i64[]>
  %15 = "opkiln.map"(%rows, %14) {fn = "remainder"} : (!opkiln.tensor<i64[m]>, !opkiln.tensor<i64[]>) -> !opkiln.tensor<i64[m]>
  %16 = "opkiln.reduce"(%15) {axes = [0], fn = "min"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
  %17 = "opkiln.reduce"(%15) {axes = [0], fn = "max"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
  "opkiln.read"(%16) {symbol = #opkiln.size<value2>} : (!opkiln.tensor<i64[]>) -> ()
  "opkiln.read"(%17) {symbol = #opkiln.size<value3>} : (!opkiln.tensor<i64[]>) -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), le(-floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) - m, value2))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value2>, #opkiln.size<floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m>]} : () -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(value3, floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value3>, #opkiln.size<floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m>]} : () -> ()
  "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(0, floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m))>, error = "IndexError", message = "cannot take elements from a zero-size axis of shape ({}, {})", sizes = [#opkiln.size<floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m>, 3]} : () -> ()
  %18 = "opkiln.expand"(%13) {shape = [#opkiln.size<m>, 3]} : (!opkiln.tensor<f32[3]>) -> !opkiln.tensor<f32[m, 3]>
  %19 = "opkiln.scatter"(%11, %18, %15) {axis = 0 : i64, fn = "set"} : (!opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>, !opkiln.tensor<f32[m, 3]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>
  %20 = "opkiln.iota"() {size = #opkiln.size<n>} : () -> !opkiln.tensor<i64[n]>
  %21 = "opkiln.cumulative"(%20) {axis = 0 : i64, fn = "sum"} : (!opkiln.tensor<i64[n]>) -> !opkiln.tensor<i64[n]>
  %22 = "opkiln.size"() {value = #opkiln.size<n>} : () -> !opkiln.tensor<i64[]>
  %23 = "opkiln.map"(%21, %22) {fn = "add"} : (!opkiln.tensor<i64[n]>, !opkiln.tensor<i64[]>) -> !opkiln.tensor<i64[n]>
  %24 = "opkiln.cast"(%23) {dtype = #opkiln.dtype<f64>} : (!opkiln.tensor<i64[n]>) -> !opkiln.tensor<f64[n]>
  %25 = "opkiln.slice"(%x) {axis = 1 : i64, size = 1 : i64, start = 0 : i64, step = 1 : i64} : (!opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<f32[n, 1]>
  %26 = "opkiln.reshape"(%25) {shape = [#opkiln.size<n>]} : (!opkiln.tensor<f32[n, 1]>) -> !opkiln.tensor<f32[n]>
  %27 = "opkiln.sort"(%26) : (!opkiln.tensor<f32[n]>) -> !opkiln.tensor<i64[n]>
  "opkiln.check"() {condition = #opkiln.size<max(eq(n, 0), lt(0, n))>, error = "IndexError", message = "cannot take elements from a zero-size axis of shape ({},)", sizes = [#opkiln.size<n>]} : () -> ()
  %28 = "opkiln.gather"(%26, %27) {axis = 0 : i64} : (!opkiln.tensor<f32[n]>, !opkiln.tensor<i64[n]>) -> !opkiln.tensor<f32[n]>
  %29 = "opkiln.slice"(%x) {axis = 1 : i64, size = 1 : i64, start = 1 : i64, step = 1 : i64} : (!opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<f32[n, 1]>
  %30 = "opkiln.reshape"(%29) {shape = [#opkiln.size<n>]} : (!opkiln.tensor<f32[n, 1]>) -> !opkiln.tensor<f32[n]>
  %31 = "opkiln.search"(%28, %30) {side = "left"} : (!opkiln.tensor<f32[n]>, !opkiln.tensor<f32[n]>) -> !opkiln.tensor<i64[n]>
  %32 = "opkiln.cast"(%31) {dtype = #opkiln.dtype<f64>} : (!opkiln.tensor<i64[n]>) -> !opkiln.tensor<f64[n]>
  %33 = "opkiln.map"(%24, %32) {fn = "add"} : (!opkiln.tensor<f64[n]>, !opkiln.tensor<f64[n]>) -> !opkiln.tensor<f64[n]>
  %34 = "opkiln.permute"(%19) {axes = [1, 0]} : (!opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>) -> !opkiln.tensor<f32[3, floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m]>
  %35 = "opkiln.matmul"(%34, %19) : (!opkiln.tensor<f32[3, floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m]>, !opkiln.tensor<f32[floordiv(max(min(n - 1, select(lt(stop, 0), n, 0) + stop - 1), 0) + 1, 2) + m, 3]>) -> !opkiln.tensor<f32[3, 3]>
  %36 = "opkiln.reshape"(%35) {shape = [9]} : (!opkiln.tensor<f32[3, 3]>) -> !opkiln.tensor<f32[9]>
  %37 = "opkiln.reduce"(%36) {axes = [0], fn = "argmax"} : (!opkiln.tensor<f32[9]>) -> !opkiln.tensor<i64[]>
  %38 = "opkiln.constant"() {value = dense<0.0> : tensor<f32>} : () -> !opkiln.tensor<f32[]>
  %39 = "opkiln.map"(%38, %x) {fn = "less"} : (!opkiln.tensor<f32[]>, !opkiln.tensor<f32[n, 3]>) -> !opkiln.tensor<bool[n, 3]>
  %40, %41 = "opkiln.nonzero"(%39) {symbol = #opkiln.size<count4>} : (!opkiln.tensor<bool[n, 3]>) -> (!opkiln.tensor<i64[count4]>, !opkiln.tensor<i64[count4]>)
  "opkiln.return"(%37, %40, %41, %33) : (!opkiln.tensor<i64[]>, !opkiln.tensor<i64[count4]>, !opkiln.tensor<i64[count4]>, !opkiln.tensor<f64[n]>) -> ()
}) {arg_names = ["x", "rows", "stop"], sym_name = "every_op", version = 1 : i64} : () -> ()
"opkiln.func"() ({
^bb0(%table: !opkiln.tensor<i64[n]>, %start: !opkiln.tensor<i64[m]>):
  %0 = "opkiln.size"() {value = #opkiln.size<n>} : () -> !opkiln.tensor<i64[]>
  %1 = "opkiln.map"(%start, %0) {fn = "less"} : (!opkiln.tensor<i64[m]>, !opkiln.tensor<i64[]>) -> !opkiln.tensor<bool[m]>
  %2 = "opkiln.while"(%1, %start) ({
  ^bb0(%3: !opkiln.tensor<bool[m]>, %4: !opkiln.tensor<i64[m]>):
    %5 = "opkiln.constant"() {value = dense<0> : tensor<i64>} : () -> !opkiln.tensor<i64[]>
    %6 = "opkiln.map"(%3, %4, %5) {fn = "where"} : (!opkiln.tensor<bool[m]>, !opkiln.tensor<i64[m]>, !opkiln.tensor<i64[]>) -> !opkiln.tensor<i64[m]>
    %7 = "opkiln.reduce"(%6) {axes = [0], fn = "min"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
    %8 = "opkiln.reduce"(%6) {axes = [0], fn = "max"} : (!opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[]>
    "opkiln.read"(%7) {symbol = #opkiln.size<value0>} : (!opkiln.tensor<i64[]>) -> ()
    "opkiln.read"(%8) {symbol = #opkiln.size<value1>} : (!opkiln.tensor<i64[]>) -> ()
    "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), le(-n, value0))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value0>, #opkiln.size<n>]} : () -> ()
    "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(value1, n))>, error = "IndexError", message = "index {} is out of bounds for axis 0 with size {}", sizes = [#opkiln.size<value1>, #opkiln.size<n>]} : () -> ()
    "opkiln.check"() {condition = #opkiln.size<max(eq(m, 0), lt(0, n))>, error = "IndexError", message = "cannot take elements from a zero-size axis of shape ({},)", sizes = [#opkiln.size<n>]} : () -> ()
    %9 = "opkiln.gather"(%table, %4) {axis = 0 : i64} : (!opkiln.tensor<i64[n]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[m]>
    %10 = "opkiln.map"(%4, %9) {fn = "add"} : (!opkiln.tensor<i64[m]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[m]>
    %11 = "opkiln.map"(%3, %10, %4) {fn = "where"} : (!opkiln.tensor<bool[m]>, !opkiln.tensor<i64[m]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[m]>
    %12 = "opkiln.map"(%11, %0) {fn = "less"} : (!opkiln.tensor<i64[m]>, !opkiln.tensor<i64[]>) -> !opkiln.tensor<bool[m]>
    "opkiln.yield"(%12, %10) : (!opkiln.tensor<bool[m]>, !opkiln.tensor<i64[m]>) -> ()
  }) : (!opkiln.tensor<bool[m]>, !opkiln.tensor<i64[m]>) -> !opkiln.tensor<i64[m]>
  "opkiln.return"(%2) : (!opkiln.tensor<i64[m]>) -> ()
}) {arg_names = ["table", "start"], sym_name = "walk", version = 1 : i64} : () -> ()

// A second overload.
"opkiln.func"() ({
^bb0(%table: !opkiln.tensor<i64[n]>, %start: !opkiln.tensor<u8[]>):
  "opkiln.return"(%start) : (!opkiln.tensor<u8[]>) -> ()
}) {overload_of = "walk", version = 1} : () -> ()
