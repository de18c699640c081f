"""The GPUs that a run can be planned for. The command line lists them, so JAX is not imported."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int  # bytes
    bandwidth: int  # bytes a second
    bfloat16_flops: float  # the data sheet's, without sparsity
    capability: int
    cores: int
    fpus_per_core: int
    gigahertz: float
    l2_cache: int
    shared_memory: int  # of a core

    def peak_flops(self, dtype: str) -> float:
        """Tensor cores take no float32, so its peak is one multiply-add a cycle in each unit."""
        if dtype == "float32":
            return 2 * self.cores * self.fpus_per_core * self.gigahertz * 1e9
        return self.bfloat16_flops

    @property
    def target_config(self) -> str:
        """The GPU as a GpuTargetConfigProto."""
        features = "ACCELERATED_FEATURES" if self.capability >= 9 else "NONE"
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.name}"
            dnn_version_info {{ major: 9 minor: 10 }}
            gpu_device_info {{
              cuda_compute_capability {{ major: {self.capability} feature_extension: {features} }}
              device_memory_size: {self.memory}
              memory_bandwidth: {self.bandwidth}
              l2_cache_size: {self.l2_cache}
              core_count: {self.cores}
              fpus_per_core: {self.fpus_per_core}
              clock_rate_ghz: {self.gigahertz}
              shared_memory_per_core: {self.shared_memory}
              shared_memory_per_block_optin: {self.shared_memory - 1024}
              shared_memory_per_block: 49152
              threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
              block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
              registers_per_core_limit: 65536 registers_per_block_limit: 65536
            }}"""


_A100 = Gpu(
    name="A100 80 GB",
    memory=85_100_068_864,
    bandwidth=2_039_040_000_000,
    bfloat16_flops=312e12,
    capability=8,
    cores=108,
    fpus_per_core=64,
    gigahertz=1.41,
    l2_cache=40 * 2**20,
    shared_memory=164 * 2**10,
)
_H100 = Gpu(
    name="H100",
    memory=84_942_979_072,
    bandwidth=3_352_320_000_000,
    bfloat16_flops=989e12,
    capability=9,
    cores=132,
    fpus_per_core=128,
    gigahertz=1.98,
    l2_cache=50 * 2**20,
    shared_memory=228 * 2**10,
)
# All are the SXM models.
GPUS = {
    "a100-40gb": replace(
        _A100, name="A100 40 GB", memory=42_298_834_944, bandwidth=1_555_200_000_000
    ),
    "a100": _A100,
    "h100": _H100,
    "h200": replace(_H100, name="H200", memory=151_397_597_184, bandwidth=4_800_000_000_000),
}
