"""WebSockets, frame by frame."""

import base64
import hashlib

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Extensions": "permessage-deflate",
}


def consent(request):
    """The head of the reply with which an Origin's handler agrees to an upgrade."""
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    return (
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %b\r\n\r\n" % base64.b64encode(hashlib.sha1(key.encode()).digest())
    )


def frame(first, payload, flags=0):
    """With flags 0x80, as a client sends it; its key is all zeros."""
    length = bytes([flags | 127]) + len(payload).to_bytes(8, "big")
    return bytes([first]) + length + (bytes(4) if flags else b"") + payload


def read_message(stream):
    message = b""
    while True:
        first, second = stream.read(2)
        extra = {126: 2, 127: 8}.get(second & 127)
        length = int.from_bytes(stream.read(extra), "big") if extra else second & 127
        stream.read(4 if second & 128 else 0)
        message += stream.read(length)
        if first & 128:
            return message
