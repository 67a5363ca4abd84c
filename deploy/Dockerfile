# From the repository's root, for linux/amd64 or linux/arm64:
#   docker build -f deploy/Dockerfile -t convserve .
ARG DEBIAN=bookworm

FROM debian:${DEBIAN}-slim AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends ccache g++ python3-dev python3-venv
WORKDIR /src
COPY pyproject.toml CMakeLists.txt README.md ./
COPY kernels kernels
COPY native native
COPY proto proto
COPY service service
ARG CCACHE_DIR=/var/cache/ccache
RUN --mount=type=cache,target=/var/cache/ccache \
    python3 -m venv /opt/pip \
 && python3 -m venv --without-pip /opt/convserve \
 && CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=/src \
    /opt/pip/bin/pip --python /opt/convserve install --no-cache-dir --no-compile \
      --config-settings build-dir=build/native .
# The demo proves the build, and leaves bytecode for just the libraries that a server imports.
RUN cd /opt/convserve/lib/*/site-packages \
 && find numpy -name tests -prune -exec rm -r {} + \
 && find . \( -name '*.pyi' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.a' \) -delete \
 && strip uvloop/*.so cryptography/hazmat/bindings/*.so \
 && python3 -m compileall -q convserve pyopencl pytools \
 && /opt/convserve/bin/convserve demo -o /tmp/demo.png

FROM debian:${DEBIAN}-slim AS system
# Debian packages of an OpenCL driver, such as intel-opencl-icd.
ARG GPU_PACKAGES=""
# NVIDIA's and Mali's libraries are mounted from the host. An entry without one is passed over.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 ${GPU_PACKAGES} \
 && apt-get clean \
 && rm -r /var/lib/apt/lists/* /var/lib/dpkg/info/* /var/cache/debconf /usr/bin/perl* \
      /usr/lib/*/perl-base /usr/lib/*/gconv \
 && mkdir -p /etc/OpenCL/vendors \
 && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd \
 && echo /opt/mali/libmali.so >/etc/OpenCL/vendors/mali.icd \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /var/cache/convserve convserve

# As one layer, since files removed from the base image would otherwise still take their space.
FROM scratch
COPY --from=system / /
RUN install -d -o convserve -g convserve -m 750 /var/lib/convserve /run/convserve \
 && install -d -o convserve -g convserve -m 700 /var/cache/convserve /etc/convserve
COPY --from=build /opt/convserve /opt/convserve

# The server makes tokens and a certificate in /etc/convserve at its first start.
ENV PATH=/opt/convserve/bin:/usr/bin:/bin \
    CONVSERVE_LISTEN=0.0.0.0:50051 \
    CONVSERVE_METRICS_LISTEN=0.0.0.0:9464 \
    CONVSERVE_CREDENTIALS_DIR=/etc/convserve \
    CONVSERVE_DATA_DIR=/var/lib/convserve \
    CONVSERVE_CACHE_DIR=/var/cache/convserve
USER 10001:10001
VOLUME ["/etc/convserve", "/var/lib/convserve", "/var/cache/convserve"]
EXPOSE 50051 9464
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD \
    ["python3", "-m", "convserve.server.observe.healthcheck"]
# Process 1 would lose a SIGTERM that came while Python was starting.
ENTRYPOINT ["env", "--block-signal=TERM", "convserve"]
CMD ["serve"]
