from envring._cli import main

main()
