# A Mali GPU on the vendor's kernel. The library comes from the host, since it must suit the
# kernel's driver. Set LIBMALI to its path and MALI_GID=$(stat -c %g /dev/mali0).
services:
  convserve:
    image: convserve:mali
    build:
      args:
        # What the usual builds of libmali link against.
        GPU_PACKAGES: >-
          libdrm2 libwayland-client0 libwayland-server0 libx11-xcb1 libxcb-dri2-0 libxcb-dri3-0
          libxcb-present0 libxcb-sync1 libxcb-xfixes0
    devices:
      - /dev/mali0:/dev/mali0
    group_add:
      - ${MALI_GID:?set it to the group number of /dev/mali0}
    volumes:
      - type: bind
        source: ${LIBMALI:?set it to the path of the host's libmali.so}
        target: /opt/mali/libmali.so
        read_only: true
      # For mali_csffw.bin, which a G610 loads when it is first opened.
      - /lib/firmware:/lib/firmware:ro
    environment:
      CONVSERVE_REQUIRE_DEVICE: gpu
