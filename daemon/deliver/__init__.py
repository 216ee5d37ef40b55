"""One queue for each destination: reuse a connection, read every status, back off, transcode if it must."""
