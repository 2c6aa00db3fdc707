"""Live video: reading a camera or a network stream, motion gating, and visit tracking."""
