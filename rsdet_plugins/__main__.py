from rsdet_plugins.cli import main

raise SystemExit(main())
