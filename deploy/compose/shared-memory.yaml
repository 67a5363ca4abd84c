# Takes shared memory from other containers. A caller mounts the volume convserve_sockets at
# /run/convserve, and joins group 10001. Neither /dev/shm nor `ipc: host` is needed.
services:
  convserve:
    volumes:
      - sockets:/run/convserve
    environment:
      CONVSERVE_SHARED_MEMORY_SOCKET: /run/convserve/memory.sock

volumes:
  sockets:
