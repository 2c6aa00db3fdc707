"""Media input: discovery of photo and video files, decoding, metadata and cropping."""
