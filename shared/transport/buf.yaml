version: v2
lint:
  use: [STANDARD]
  # The one file sits beside the Go package that serves it.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]
