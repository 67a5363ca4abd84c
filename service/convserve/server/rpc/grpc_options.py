"""The options of the gRPC server, most of them bounds on what it holds before Python sees it."""

from convserve.server.settings import GIB, Settings

_MESSAGE_SHARE = 0.25  # of the memory budget. While a message arrives, gRPC holds it three times
_BUDGET_PER_CONNECTION = 512 << 10
# Past this many calls that Python has yet to see, gRPC cancels some, health checks too.
_MOST_UNSEEN_CALLS = 20_000
_UNSEEN_SHARE = 0.25
_WINDOW, _SMALL_WINDOW = 1 << 20, 64 << 10


def longest_message(settings: Settings, budget: int) -> int:
    return settings.max_message_bytes or min(GIB, int(_MESSAGE_SHARE * budget))


def grpc_options(settings: Settings, budget: int, meets_strangers: bool) -> list[tuple[str, int]]:
    """`meets_strangers` says that a caller without credentials can connect and start calls."""
    unseen, window = _MOST_UNSEEN_CALLS, _WINDOW
    if meets_strangers:
        unseen = min(unseen, max(1000, int(_UNSEEN_SHARE * budget) // _SMALL_WINDOW))
        window = _SMALL_WINDOW
    return [
        # By default each call may send 4 MiB or far more before anyone has looked at it.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", window),
        ("grpc.http2.max_frame_size", 1 << 20),
        ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
        ("grpc.max_receive_message_length", longest_message(settings, budget)),
        ("grpc.max_send_message_length", -1),
        ("grpc.max_allowed_incoming_connections", max(256, budget // _BUDGET_PER_CONNECTION)),
        ("grpc.server_handshake_timeout_ms", 10_000),
        ("grpc.server.max_pending_requests", unseen),
        ("grpc.server.max_pending_requests_hard_limit", unseen),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ("grpc.max_connection_age_ms", int(1000 * settings.max_connection_age)),
    ]
