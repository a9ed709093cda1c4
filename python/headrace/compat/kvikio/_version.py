"""The release of KvikIO whose interface this is."""

__version__ = "26.10.00"
__git_commit__ = ""
