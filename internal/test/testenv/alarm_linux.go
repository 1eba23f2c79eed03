package testenv

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

// alarm waits for less than a millisecond. Go's timers cannot on Linux, where an idle
// process sleeps in whole milliseconds. A timerfd wakes it as a socket does.
type alarm struct {
	fd   uintptr
	file *os.File // nil until the first wait
}

// wait returns at due, or earlier if the system refuses.
func (a *alarm) wait(due time.Time) {
	const clockMonotonic = 1
	if a.file == nil {
		fd, _, errno := syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, clockMonotonic, syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if errno != 0 {
			return
		}
		a.fd, a.file = fd, os.NewFile(fd, "timerfd")
	}
	left := time.Until(due)
	if left <= 0 {
		return
	}
	setting := struct{ interval, first syscall.Timespec }{first: syscall.NsecToTimespec(int64(left))}
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, a.fd, 0, uintptr(unsafe.Pointer(&setting)), 0, 0, 0); errno == 0 {
		var expirations [8]byte
		_, _ = a.file.Read(expirations[:])
	}
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
