# Every other key has a default: see docs/configuration.md. Try it with `quietscan check`.
listen: {ae_title: QUIETSCAN, host: 127.0.0.1, port: 11112}
spool: {path: ./spool}
metrics: {host: 127.0.0.1, port: 9464}
destinations:
  pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}
rules:
  - {name: ct, match: {Modality: CT}, filter: lc-nlm}
  - {name: nm, match: {Modality: NM}, filter: aar}
