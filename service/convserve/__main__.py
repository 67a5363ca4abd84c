import os
import signal


def main() -> None:
    # A container's first process ignores a signal for which it has no handler, and loading takes
    # a while. A server sets its own before it takes calls.
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # the image holds it until now
    from convserve import cli

    cli.main()


if __name__ == "__main__":
    main()
