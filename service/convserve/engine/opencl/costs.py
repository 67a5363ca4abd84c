"""The coefficients of the OpenCL cost models. costs.toml has their values for each kind of GPU.

Whole numbers are facts about the hardware. The others can be fitted to timings.
"""

from typing import NamedTuple


class Costs(NamedTuple):
    # The device. OpenCL reports the number of compute units and their clock, and nothing else.
    lanes: int  # a compute unit's fp32 multiply-adds in a cycle
    busy_items: float  # work items that keep a compute unit busy
    flops_per_byte: float  # the device's peak over its memory bandwidth
    launch_seconds: float  # between back-to-back launches
    unhidden_share: float  # of arithmetic or traffic, the shorter, that the other fails to hide
    cold_share: float  # of the time to read cold weights, that arithmetic fails to hide
    model_error: float  # a candidate modelled this many times slower than the best is not timed

    # Kernels under edge/, in one work item's multiply-adds.
    edge_slowdown: float  # a factor on all of them
    half_arithmetic: float  # a factor for multiplying in half precision
    item_start: float  # finding the item's place
    nchw_access: float  # loading or storing four channels of a pixel
    nhwc_access: float  # the same in NHWC
    nc4hw4_access: float  # the same in blocks of four
    wide_block_access: float  # the same in wider blocks
    tile_slowdown: float  # a factor on the loop of a register tile
    tile_sums: int  # how many sums fit in an item's registers
    tile_spill: float  # a factor for a tile with more
    tile_weight_load: float  # four weights, which neighbouring items load too
    tile_gather: float  # four lanes' inputs, each from its own channel
    tile_address: float  # an input pixel's address, with its padding
    tile_zero_choice: float  # choosing between a loaded pixel and padding
    tile_epilogue: float  # bias and activation for four channels
    subgroup_step: float  # a step's weights
    subgroup_read: float  # a column's block read
    subgroup_gather: float  # finding a lane's tap, in a layer with few input channels
    subgroup_gather_column: float  # loading it, for each column
    subgroup_join: float  # adding a column's shares through local memory
    small_transform: float  # a point of F(2,3)
    large_transform: float  # a point of F(4,3), whose 36 vectors do not fit in registers

    # Kernels under filter/, likewise.
    filter_load: float  # finding and loading one padded input
    filter_local: float  # four values from local memory
    low_rank_slowdown: float  # a factor on that kernel, whose loads wait for each other
    fft_butterfly: float  # with its share of a barrier

    # Kernels under large/, in cycles of 128 multiply-adds on one compute unit. A work group keeps
    # the unit busy for some, and for others it waits, which the unit's other groups can fill.
    large_slowdown: float  # a factor on all of them, high where local memory is emulated
    unit_registers: int  # what a compute unit holds at once
    unit_items: int  # likewise, work items
    unit_groups: int  # likewise, work groups
    cache_gain: float  # a factor on the memory bandwidth
    variable_sizes: float  # a factor on the cycles of a kernel whose sizes are arguments
    gemm_product: float  # 128 multiply-adds
    gemm_fetch: float  # a load from global into local memory
    gemm_unit: float  # an item's barrier and bookkeeping for a unit of the sum
    gemm_store: float  # 128 outputs, one at a time
    gemm_wide_store: float  # the same, four at a time
    gemm_start_wait: float  # a group's first loads and last stores
    gemm_unit_wait: float  # a unit's loads
    gemm_product_wait: float  # one of an item's multiply-adds
    join_group: float  # a group that adds a split GEMM's parts
    join_wait: float  # its loads
    transform_point: float  # a group's work for a point of a Winograd tile
    transform_start_wait: float  # its first loads and last stores
    transform_point_wait: float  # a point's load or store
    stencil_load: float  # a cache line of inputs
    stencil_store: float  # a cache line of outputs
    stencil_weight: float  # a weight
    stencil_start: float  # finding an item's place
    stencil_epilogue: float  # bias and activation for an output
    stencil_start_wait: float  # a group's first loads and last stores
    stencil_band_wait: float  # a window's loads
    stencil_instruction_wait: float  # one of an item's instructions
    turned_value: float  # operations' worth of time for a value that an op moves to another layout
    depthwise_pixel: float  # finding, widening and choosing four NHWC channels
    attention_slowdown: float  # a factor on ops/attention.cl, which is made for few work items
    attention_product: float  # a multiply-add with a value from local memory
    attention_key: float  # a key's exponential and bookkeeping
    attention_scattered: float  # a value of a query or a result, where rows lie apart
    tensor_product: float  # a warp's 16 x 16 outputs, one step deep
    tensor_pixel_read: float  # 16 pixels from local memory, one step deep
    tensor_weight_read: float  # 16 filters from the first cache, one step deep
    tensor_request: float  # a cache request for the patch
    tensor_weight_stream: float  # a filter from the second cache, one step deep
    tensor_store: float  # a lane's store, of any width
    tensor_stored_byte: float  # a byte of it
    tensor_activation: float  # an instruction of its activation
    tensor_turn: float  # an NCHW output that changes lanes first
    tensor_join: float  # an output, for each further slice
    tensor_short_row: float  # starting a row of NCHW stores
    tensor_split_row: float  # the same, if another tile has the rest of its first sector
    tensor_start_wait: float  # a group's first loads and last stores
    tensor_stage_wait: float  # a stage's barrier
    tensor_product_wait: float  # one of a warp's products
    tensor_weight_wait: float  # a load of weights, shared among the steps that it runs ahead
    tensor_request_wait: float  # a cache request for the patch
    tensor_store_wait: float  # a warp's 16 x 16 outputs, stored one at a time
    tensor_activation_wait: float  # an instruction of their activation
    ring_product: float  # 64 pixels by 16 filters, one step deep, with wgmma
    ring_filter_read: float  # those filters from local memory
    ring_pixel_read: float  # those pixels
    ring_stream: float  # a byte from the second cache
    ring_request: float  # a cache request for the patch
    ring_chunk_request: float  # the same for whole NHWC chunks
    ring_store: float  # a factor on the cycles of its stores
    ring_start_wait: float  # a group's first loads and last stores
    ring_tile_wait: float  # finding a tile's place
    ring_stage_wait: float  # a stage's last products
    ring_step_wait: float  # a step's pixels
    ring_late_wait: float  # more, if they are not loaded a step early
    ring_row_wait: float  # and for each further row block
    ring_product_wait: float  # one of a warp's products
    ring_fetch_wait: float  # a patch, shared among the stages that are fetched ahead
    ring_request_wait: float  # a cache request for the patch
    ring_store_wait: float  # a factor on the cycles of its stores, for its products' wait
