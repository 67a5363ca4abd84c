# An Intel GPU. Set RENDER_GID=$(stat -c %g /dev/dri/renderD128).
services:
  convserve:
    image: convserve:intel
    build:
      args:
        DEBIAN: bookworm # Debian 13 has no intel-opencl-icd
        GPU_PACKAGES: intel-opencl-icd
    devices:
      - /dev/dri:/dev/dri
    group_add:
      - ${RENDER_GID:?set it to the group number of /dev/dri/renderD128}
    environment:
      CONVSERVE_REQUIRE_DEVICE: gpu
