package main

import (
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// witness tells a signal to the command alone from one to its whole process group, as
// from Ctrl-C or "kill %1". The program has had the second kind already, and many programs
// take a repeat as an order to quit without cleaning up. The kernel does not say which
// kind a signal is, so a shell sits in the group and reports those that it gets.
//
// This executable could not do that job: pidof and "start-stop-daemon --exec" select all of
// its processes, so it would report a signal that the program never got.
//
// If the shell is missing, dead or late, a signal arrives twice. None is lost.
type witness struct {
	shell *exec.Cmd
	mu    sync.Mutex
	seen  map[syscall.Signal]time.Time
}

const witnessName = "lock-witness"

// witnessScript prints 0 when it is ready, and then the number of each signal that it gets.
// Its arguments are those numbers. A signal interrupts the read, which otherwise never returns.
// In bash WINCH does not, so that one is reported late, and arrives twice.
const witnessScript = `for n; do trap "echo $n; again=1" $n; done; echo 0; while again=; read _ || [ $again ]; do :; done`

// witnessWindow is how far apart the two processes may get what counts as one signal.
const witnessWindow = 200 * time.Millisecond

// startWitness must be called once the job has a process, which earlier signals did not reach.
func startWitness() *witness {
	shell := exec.Command(systemShell, "-c", witnessScript, witnessName)
	for _, sig := range passedSignals {
		shell.Args = append(shell.Args, fmt.Sprintf("%d", sig))
	}
	shell.Env, shell.SysProcAttr = []string{}, dieWithParent()
	w := &witness{shell: shell, seen: map[syscall.Signal]time.Time{}}
	_, inErr := shell.StdinPipe()
	reports, outErr := shell.StdoutPipe()
	if inErr != nil || outErr != nil || shell.Start() != nil {
		return w
	}
	var sig syscall.Signal
	next := func() bool {
		_, err := fmt.Fscanln(reports, &sig)
		return err == nil
	}
	next()
	go func() {
		for next() {
			w.mu.Lock()
			w.seen[sig] = time.Now()
			w.mu.Unlock()
		}
	}()
	return w
}

// saw reports whether the group got sig too, which the command got at the given time.
// It returns when the window after that time has passed.
func (w *witness) saw(sig syscall.Signal, got time.Time) bool {
	time.Sleep(time.Until(got.Add(witnessWindow)))
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen[sig].After(got.Add(-witnessWindow))
}

// dismiss ends and reaps the shell, since a container's first process may never do that.
func (w *witness) dismiss() {
	if w.shell.Process != nil {
		_ = w.shell.Process.Kill()
		_ = w.shell.Wait()
	}
}
