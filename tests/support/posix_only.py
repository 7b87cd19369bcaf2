"""The tests that a run on Windows leaves out, and what they need."""

#: By their paths within `tests`.
MODULES = {
    "Linux's wheels, tools and build back ends": """
        aot/test_backends aot/test_other_systems aot/test_shipping aot/test_standalone
        aot/test_systems aot/test_unloading aot/test_wheels aot/test_windows project/test_install
        codegen/test_vector_math project/test_gpu_tool
    """,
    "ELF": "aot/test_damage",
    "POSIX's signals, permissions or /proc": """
        aot/test_disk_faults codegen/test_signals codegen/test_zeros pytensor/test_memory
    """,
    "the CUDA emulator": """
        aot/test_cuda_runtime aot/test_cuda_streams codegen/test_cuda_loops project/test_emulator
    """,
}
#: By their names, less `test_`.
TESTS = {
    "ELF, or its file names": """
        a_changed_bit_is_refused_wherever_it_is a_newer_artifact_asks_for_an_upgrade
        the_header_and_the_manifest_are_as_documented other_linkers
        the_checksum_does_not_depend_on_threads tools_leave_them_whole_and_damage_is_refused
        foreign_files_are_refused in_machine_code a_build_needs_only_numpy_to_run
    """,
    "/proc, or limits on memory": """
        the_setting_caps_the_level they_are_mapped_from_the_file
        the_compiler_needs_no_memory_for_them a_compiler_that_runs_out_of_memory_says_so
        what_follows_a_hit_is_not_read kept_blocks_are_given_up_before_memory_runs_out
        calls_leak_no_native_memory workers_beyond_the_limit_never_run a_million_calls_leak_nothing
        tracing_and_building_need_no_native_runtime many_pickles_load_one_library
        reading_more_than_2_to_the_31_elements writing_more_than_2_to_the_31_elements
        more_than_2_to_the_31_real_elements so_does_a_load_with_no_room_to_verify_or_to_map
        and_an_import a_constant_past_the_limit_is_refused_before_it_is_copied
        a_model_past_the_limit_is_refused_before_any_of_it_is_read small_work_starts_no_threads
        bits_do_not_depend_on_the_number_of_threads
    """,
    "a long double of more than 64 bits, for the reference": """
        functions_over_the_whole_plane sigmoid_down_to_subnormal_results
        they_keep_the_bound_and_the_special_cases_of_pow
    """,
    "fork": """
        a_forked_child_has_threads_and_a_compiler_of_its_own
        a_forked_child_keeps_the_limit_and_may_raise_it every_start_method_and_joblib
        draws_at_import_and_the_first_use_of_numpy_s_module a_failure_shrinks_to_a_script_that_fails
        planted_faults_are_found
        a_change_before_the_first_call_is_seen a_change_that_the_op_does_not_read_is_ignored
        an_artifact_without_fingerprints_is_checked_against_its_source
    """,
    "POSIX's signals": """
        a_dying_compiler_is_an_exception a_compiler_that_dies_of_it_too ctrl_c_ends_a_loop
        workers_leave_signals_to_the_application
    """,
    "POSIX's permissions, links, shell or C library": """
        a_cache_that_anyone_can_write_is_neither_read_nor_written the_default_folder
        a_failing_linker_is_an_exception in_file_names workers_round_as_the_caller_does
        a_folder_of_links_as_in_a_download_cache data_outside_the_folder
        bad_external_data
    """,
    "a C compiler, or mypy": """
        a_c_program a_stub_passes_mypy_and_checks_calls type_checkers_see_the_parameters
        names_are_any_text
    """,
}

IGNORED = [f"{path}.py" for paths in MODULES.values() for path in paths.split()]
NEEDS = {f"test_{name}": need for need, names in TESTS.items() for name in names.split()}
