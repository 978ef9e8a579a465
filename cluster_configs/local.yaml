# Worker processes on this machine. Everything listens on loopback only.
kind: local
workers: 2      # default: the cores divided by `threads`
threads: 1      # per worker
memory: 2GB     # per worker; default: an equal share of the machine's
