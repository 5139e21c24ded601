import sys

from onnxdbg._ui.cli import main

sys.exit(main())
