from udop_jax.cli.main import main

main()
