"""Partitions a kernel over a mesh, which XLA cannot do for a custom call."""

import jax
from jax.sharding import Mesh, PartitionSpec

from forumsum.models.attention_ops import Heads
from forumsum.models.dropout import Seed
from forumsum.models.kernels.interface import AttentionKernel, KernelOptions, SegmentIds, Shard, SharedBias


def shard_kernel(kernel: AttentionKernel, mesh: Mesh) -> AttentionKernel:
    """Returns `kernel` for one data-parallel replica, with rows sharded along "fsdp" and heads along "tensor"."""
    if mesh.size == 1:
        return kernel
    heads_spec = PartitionSpec("fsdp", "tensor")
    segments_spec = PartitionSpec("fsdp")
    in_specs = ((heads_spec,) * 3, (segments_spec,) * 2, PartitionSpec(None, "tensor"), PartitionSpec())

    def sharded_kernel(
        queries: Heads,
        keys: Heads,
        values: Heads,
        query_segments: SegmentIds,
        key_segments: SegmentIds,
        bias: SharedBias,
        seed: Seed | None,
        options: KernelOptions,
        shard: Shard | None = None,
    ) -> Heads:
        def attend_locally(
            operands: tuple[Heads, Heads, Heads],
            segments: tuple[SegmentIds, SegmentIds],
            bias: SharedBias,
            seed: Seed | None,
        ) -> Heads:
            row_count, head_count = operands[0].shape[:2]
            local_shard = Shard(
                first_row=jax.lax.axis_index("fsdp") * row_count,
                first_head=jax.lax.axis_index("tensor") * head_count,
                global_head_count=queries.shape[1],
            )
            return kernel(*operands, *segments, bias, seed, options, local_shard)

        # Pallas needs `check_vma=False` in interpret mode, and under a `vmap` that has an `spmd_axis_name`.
        attend = jax.shard_map(attend_locally, mesh=mesh, in_specs=in_specs, out_specs=heads_spec, check_vma=False)
        return attend((queries, keys, values), (query_segments, key_segments), bias, seed)

    return sharded_kernel
