# A Mali GPU on a mainline kernel (Panfrost or Panthor), through Mesa.
# Set RENDER_GID=$(stat -c %g /dev/dri/renderD128).
services:
  convserve:
    image: convserve:rusticl
    build:
      args:
        DEBIAN: trixie # Debian 12's Mesa has no Rusticl, even in backports
        GPU_PACKAGES: mesa-opencl-icd
    devices:
      - /dev/dri:/dev/dri
    group_add:
      - ${RENDER_GID:?set it to the group number of /dev/dri/renderD128}
    environment:
      RUSTICL_ENABLE: panfrost
      RUSTICL_FEATURES: fp16
      CONVSERVE_REQUIRE_DEVICE: gpu
