version: v2
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  ignore:
    # The Open Inference Protocol fixes these names.
    - inference
breaking:
  use:
    - FILE
