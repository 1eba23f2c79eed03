package main

import (
	"encoding/gob"
	"os"
	"runtime"
	"strconv"
	"syscall"
)

// A helper is this executable, started under one of these names. Its command line has
// neither "redlock" nor the program in it, so a pkill of those spares the watcher.
const (
	watcherName = "lock-watcher"
	starterName = "lock-starter"
)

// The parent-death signal belongs to threads: it comes when the one that forked ends,
// and survives an exec only by the first. So main keeps to the first thread.
func init() { runtime.LockOSThread() }

// dieWithParent is for a child of the main goroutine. It works even if the child is stopped.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// actAsHelper does not return if this process is a helper.
func actAsHelper() {
	role := map[string]func(link){watcherName: watch, starterName: startProgram}[os.Args[0]]
	if role == nil || len(os.Args) != 2 {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0) // or ps would call it "exe"
	syscall.CloseOnExec(fd)
	role(newLink(fd))
	os.Exit(0)
}

// link carries messages between a helper and its parent. Decode fails once the other
// process has ended, however it did.
type link struct {
	*gob.Encoder
	*gob.Decoder
}

func newLink(fd int) link {
	socket := os.NewFile(uintptr(fd), "link")
	return link{gob.NewEncoder(socket), gob.NewDecoder(socket)}
}

// helper is the parent's view of one.
type helper struct {
	*os.Process
	link
}

// startHelper must not run beside another start, which would inherit the helper's socket.
func startHelper(name string, env []string, attr *syscall.SysProcAttr) (helper, error) {
	// The socket is inherited under the number that it has. Moved to 3, it could replace
	// a file that the caller has opened for the program.
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return helper{}, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(sockets[0])
	defer syscall.Close(sockets[1])
	l := newLink(sockets[0])

	// This path works even if an upgrade has replaced the executable during the wait.
	p, err := os.StartProcess("/proc/self/exe", []string{name, strconv.Itoa(sockets[1])},
		&os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: attr})
	return helper{p, l}, err
}
