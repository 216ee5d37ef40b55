"""Reading and writing any DICOM object. Nothing here knows of rules, queues or the network."""
