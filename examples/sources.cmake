# The tests build these too, on a double of the CUDA runtime.
set(tpch_q4_sources common.c tpch_q4/q4.c tpch_q4/q4_binary.c tpch_q4/q4_parquet.c tpch_q4/q4_table.c tpch_q4/q4_text.c)
set(tpch_q4_kernels tpch_q4/q4_kernels.cu)
set(external_sort_sources common.c external_sort/sort.c external_sort/sort_plan.c
    external_sort/sort_verify.c)
set(external_sort_kernels external_sort/sort_kernels.cu)
