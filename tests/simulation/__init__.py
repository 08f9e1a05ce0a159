"""The real core, enforcer and store on several workers, with the kernel, HTCondor, network and clock made up."""
