"""DICOM associations on blocking sockets, with pynetdicom's public codecs for the negotiation PDUs.

pynetdicom's own `Association` is used only for C-FIND and C-MOVE, in `fetch`. It polls from two threads, puts no bound
on what it reads, holds whole objects in memory, can lose a response, and can hang past every timeout. Here one thread
owns a socket, every read and write has a timeout and a limit, and data sets stream between socket and disk.
"""
