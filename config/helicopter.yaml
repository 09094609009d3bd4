# Plant, controllers, switch and monitor. Timeouts and the heartbeat follow from the bundle's latency.
/**:
  ros__parameters:
    bundle: helicopter
    controllers: [baseline, advanced]
    seed: 2  # about half of the random missions reach the ground unprotected; this one does
