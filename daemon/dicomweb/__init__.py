"""What storing, searching and retrieving over DICOMweb share: HTTP, credentials and the answers' formats."""
