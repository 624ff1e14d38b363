from studio_installer.cli import main

main()
