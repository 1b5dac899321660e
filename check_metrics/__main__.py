import sys

from check_metrics.cli import main

sys.exit(main())
