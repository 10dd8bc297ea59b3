from ninep_mcp.cli.main import main

main()
