# An NVIDIA card. The host needs the NVIDIA Container Toolkit, which mounts the driver.
services:
  convserve:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
    environment:
      CONVSERVE_REQUIRE_DEVICE: gpu
