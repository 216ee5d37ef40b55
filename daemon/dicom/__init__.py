"""Reading and writing any DICOM object. Nothing here knows of filters, queues or the network."""
