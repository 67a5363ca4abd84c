# A Mali GPU on a mainline kernel (Panfrost or Panthor), through Mesa.
# Set RENDER_GID=$(stat -c %g /dev/dri/renderD128).
services:
  convserve:
    image: convserve:rusticl
    build:
      args:
        DEBIAN: trixie # bookworm's Mesa predates Panthor
        GPU_PACKAGES: mesa-opencl-icd
    devices:
      - /dev/dri:/dev/dri
    group_add:
      - ${RENDER_GID:?set it to the group number of /dev/dri/renderD128}
    environment:
      RUSTICL_ENABLE: panfrost
      CONVSERVE_REQUIRE_DEVICE: gpu
