version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert, unparam]
  settings:
    errcheck:
      # Closing a descriptor that was not written to has no failure worth handling.
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - (*os.File).Close
        - (*os.Root).Close
        - (*debug/elf.File).Close
        - (*github.com/vishvananda/netns.NsHandle).Close
        - os.Remove
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
