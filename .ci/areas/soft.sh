# What the embedded devices share, and DAT programs on soft.

race ./internal/device/emul ./test/iwarp
portable ./internal/device/emul ./test/iwarp
