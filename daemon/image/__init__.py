"""One DICOM object: reading it, judging it, filtering it and writing what comes of it."""
