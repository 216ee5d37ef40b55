# A node in front of a hospital's PACS, with two CT scanners, a gamma camera and a pilot.
#
# Copy it to /etc/quietscan/config.yaml, put in your own titles and addresses, and delete what you do not need.
# Try it with `quietscan check`. docs/configuration.md has every key.

listen:
  ae_title: QUIETSCAN
  host: 0.0.0.0                # every IPv4 address; anything but loopback requires `senders`
  port: 11112
  # TLS on a second port, for the senders that have it:
  # tls: {certificate: node.pem, key: node.key, ca: hospital-ca.pem, port: 2762}

spool:
  path: /var/lib/quietscan/spool   # a local, encrypted disk with room for the longest outage that you plan for
  min_free_mb: 4096                # with less free space, senders are told to keep their images

history:
  keep_days: 90                # how far back `quietscan history` and `quietscan report` can answer

# The status page and the metrics. They name no patient, but have no login: to reach them
# from a wall screen or from Prometheus, give an address on the management network.
metrics: {host: 127.0.0.1, port: 9464}

# Who may send. The title and the address must both match.
senders:
  - ae_title: CT1
    address: 192.0.2.7
    commitment: {port: 104}    # it deletes its copy once the PACS has committed the image
  - ae_title: CT2
    address: 192.0.2.8
  - ae_title: "NM*"            # the camera and its workstations
    address: 192.0.2.32/28
  - ae_title: PACS             # for series that a reader sends back to be denoised
    address: [192.0.2.20, 192.0.2.21]

destinations:
  pacs:
    ae_title: PACS
    host: 192.0.2.20
    port: 104
    connections: 4             # no fewer than the scanners that send at once
    commitment: true           # keep each image until the PACS commits it; register QUIETSCAN there
    sends_from:                # the PACS's other server; what comes from there is not sent back
      - {ae_title: PACS, address: 192.0.2.21}
    paused: false              # true, and a reload, queues its images during maintenance
  test-archive:
    ae_title: TESTPACS
    host: 192.0.2.40
    port: 4242
  # An archive that takes DICOMweb:
  # cloud:
  #   url: https://archive.example.org/dicom-web
  #   auth: {secret_file: /etc/quietscan/token}

# The first rule that matches wins, so the narrow ones come first. Each derived series is one more for the PACS to
# store and for a reader to open, so these rules denoise only thin axial slices and NM, and the rest on demand.
rules:
  # A reader sends any CT series from the PACS to the title DENOISE, and gets a denoised one back.
  - name: on-demand
    match: {CalledAETitle: DENOISE, Modality: CT}
    filter: lc-nlm
    to: pacs

  # CT2 is on trial. Its originals go to the PACS as ever, and its derived images only to the test archive.
  # Station Name tells the scanner even if its images come through the PACS. `quietscan history` shows it.
  - name: pilot-ct2
    match: {StationName: CT2, Modality: CT, Plane: axial, SliceThickness: {max: 2}}
    filter: lc-nlm
    to: pacs
    derived_to: test-archive

  # "Monitoring" is also the name of bolus tracking, which passes through. This rule says that these are diagnostic.
  # - name: follow-up
  #   match: {Modality: CT, SeriesDescription: "Tumour monitoring*"}
  #   filter: lc-nlm
  #   filter_measurements: true
  #   to: pacs

  # The other scanners. The name is the one that the hanging protocol looks for.
  - name: thin-axial
    match:
      Modality: CT
      Plane: axial
      SliceThickness: {max: 2}
      # BodyPartExamined: {not: [HEAD, BRAIN]}
      # PatientAge: {min: 18}
    filter: lc-nlm
    to: pacs
    series_description: "DN {description}"
    series_number_offset: 5000   # series 3 gives series 5003

  - name: nm
    match: {Modality: NM}
    filter: aar
    to: pacs

  # Whatever is left. A rule like this is required, since the others leave a destination out.
  - name: rest
    match: {}
    to: pacs
