"""The coefficients of the CPU's cost models. costs.toml has their values for each family."""

from typing import NamedTuple


class Costs(NamedTuple):
    """In cycles of one core, unless the name says otherwise."""

    hertz: float
    launch: float
    join: float  # to wake the other threads and wait for them
    memory_bytes_per_second: float  # for one core
    last_cache_byte: float  # what prefetching leaves of the wait for it
    cold_byte_seconds: float
    function_step: float  # for each unit of a function's cost, on one vector

    # The GEMM's register tile, and moving pixels to and from scratch. Each is for one vector.
    fma: float
    fma_latency: float
    tile: float  # to start and store a tile
    multiply_call: float
    staged_row: float
    staged_copy: float
    staged_transpose: float
    staged_conversion: float

    gemm_task: float
    gemm_patch: float
    gemm_read: float  # a vector of input that is read where it lies
    gemm_tap_add: float
    gemm_stride_2: float  # times the staging of an nchw row
    gemm_wide_stride: float

    planar_copy: float
    planar_stride_2: float  # times the copy
    planar_stride_4: float
    planar_run: float
    planar_tap: float
    planar_store: float
    planar_conversion: float

    winograd_source: float  # for each vector in a pass
    winograd_destination: float
    winograd_strip: float
    winograd_spill: float  # for each transformed vector, and each doubling of the workspace past L2

    # The direct kernels and the stencil both work on boxes of the output.
    box_task: float
    box_row: float
    box_copy: float  # a vector of input
    box_gather: float  # one value of it

    direct_fma: float
    direct_box: float
    direct_plane: float
    direct_panel: float
    direct_finish: float
    direct_slow_finish: float
    direct_read_byte: float
    direct_write_byte: float
    direct_transform: float

    stencil_finish: float  # a vector of output
    stencil_scatter: float  # one value of it
    stencil_byte: float
    stencil_load: float
    stencil_spread_load: float
    stencil_column: float
    stencil_tile: float
    stencil_band: float
    stencil_box: float
    stencil_many_channels: float  # times the tile
    stencil_unaligned: float
    tile_load: float  # of a vector, in a depthwise tile
    tile_pointer: float  # an entry of its table
    walk_byte: float
    walk_row: float
    walk_box: float

    # Filters that work down the image and then across it. Each is for one vector.
    filter_row: float  # to start a row of a box
    filter_short: float  # times the rest, in a row that is shorter than a block
    filter_down_tap: float
    filter_line: float
    filter_wide_float: float  # more to read floats, with 16 lanes
    filter_across_tap: float
    filter_finish: float
    running_down: float
    running_spill: float  # times that, if its totals do not fit L2
    running_across: float
    running_wide: float  # times both, with 16 lanes, whose transposes take longer

    # Each is for a vector of complex points of one channel, in one direction.
    fft_pass: float  # of radix 4
    fft_point: float  # to move and transpose it
    fft_row: float
    fft_spill: float  # for each doubling of a task's memory past half of L2
    fft_long_line: float  # for each doubling of a transposed block of rows past L1
    fft_product: float  # with one filter
    fft_byte: float  # of input or output, whose short rows are slow to come

    # Half arithmetic. Each is for one vector of eight, unless it says otherwise.
    half_fma: float
    half_term: float  # the least for one term of a tile, however few its rows
    half_sum: float  # to add to and store a run's sum
    half_short_run: float  # to add it to its span's, in registers
    half_step: float  # of an activation
    half_call: float
    half_task: float
    half_staged_row: float
    half_copy: float
    half_narrow: float
    half_gather: float
    half_widen: float
    half_ragged: float  # a pixel's last few channels
    half_source: float  # at each point of a Winograd tile
    half_destination: float
    half_spill: float  # a byte of a Winograd block, for each doubling past half of L2
    half_depthwise_load: float
    half_depthwise_pointer: float

    # int8. Each instruction's is for one vector of sums, one input deep.
    int8_widened: float
    int8_vnni: float
    int8_amx: float
    int8_sdot: float
    int8_i8mm: float
    int8_depthwise: float  # times those
    int8_task: float
    int8_tile: float
    int8_run: float
    int8_stage: float  # two vectors' worth of inputs
    int8_gather: float  # one of them
    int8_finish: float  # a vector of sums
    int8_winograd_source: float  # for each point
    int8_winograd_destination: float

    op_byte: float
    op_transposed_value: float
    op_gathered_value: float
