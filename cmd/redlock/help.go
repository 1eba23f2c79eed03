package main

const help = `Usage:
  redlock run [flags] NAME -- COMMAND [ARG...]   run a program under the lock NAME
  redlock list [flags] [PREFIX]                  show the locks that are held
  redlock inspect [flags] NAME                   show the lock NAME on each node
  redlock revoke [flags] NAME                    take the lock NAME from its holder
  redlock trust [flags]                          end the restart guard's wait; unsafe
                                                 if a hold was lost
  redlock check [flags]                          examine the nodes
  redlock -version

Example, for the same crontab line on every machine:
  REDLOCK_NODES=host1:6379,host2:6379,rediss://:password@host3:6380
  0 3 * * * redlock run -wait 0 -min-hold 50s -conflict-exit-code 0 report -- ./report.sh

Flags (a duration D has a unit, as in 500ms or 2m):
  -nodes LIST       host:port addresses or redis:// and rediss:// URLs, separated
                    by commas or spaces (default: REDLOCK_NODES). A cluster is one
                    node, redis+cluster://HOST:PORT, and so is a Sentinel's master,
                    redis://HOST:PORT?master_name=NAME
  -prefix TEXT      put before NAME to form its key (default: REDLOCK_PREFIX)
  -ttl D            how long the lock lasts unless it is renewed (default: 10s)
  -node-timeout D   how long to wait for a node (default: TTL/20, 50ms to 1s)
  -guard D|off      make the restart guard strict, where D is the longest TTL of any
                    client of the nodes, or turn it off (default: REDLOCK_GUARD)

Flags of run:
  -wait D           the longest wait; 0 does not wait (default: for as long
                    as the lock is taken, or 10s without a quorum)
  -conflict-exit-code N
                    the exit status if the lock is taken (default: 75);
                    with 0, nothing is printed about a taken lock
  -min-hold D       keep the lock until D after it was acquired
  -grace D          at an outage or a revoke, send TERM at least D before KILL;
                    this needs a TTL of 4 times D, and without -ttl it raises it
  -owner TEXT       the label that others see (default: HOST:PID)
  -permits N        take one of a semaphore's N permits in place of the lock
  -read             share the lock with other readers

Flags of list, inspect and check:
  -json             print JSON

Flags of revoke:
  -now              unsafe unless the holder is dead: free the lock at once,
                    and not when the holder's validity ends

Flags of check:
  -strict           fail if a problem can give two holders

Exit status:
  the program's, or 128 + a signal that ended it or the wait
  64    bad usage or configuration
  69    no quorum, the restart guard is in the way, or no fence could be taken
  70    the lock was lost while the program ran, or the job could not be ended
  75    the lock is taken (see -conflict-exit-code)
  78    check -strict found a problem that can give two holders
  126   the program cannot be run
  127   the program does not exist
`
