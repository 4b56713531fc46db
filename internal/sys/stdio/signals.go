package stdio

import (
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/sigcatch"
)

// Command is where lockrun's signals are forwarded to.
type Command interface {
	// Signal sends a signal to the command's own process.
	Signal(unix.Signal)
	// SignalGroup sends a signal to its process group.
	SignalGroup(unix.Signal)
	// SignalAll sends SIGSTOP or SIGCONT to the command and to every process that it started.
	SignalAll(unix.Signal)
}

// CatchSignals catches the signals to give to [Streams.Forward]. One that is ignored, as under nohup, stays ignored.
func CatchSignals() (<-chan os.Signal, error) {
	return sigcatch.Catch(slices.DeleteFunc([]unix.Signal{
		unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH,
	}, func(number unix.Signal) bool { return signal.Ignored(number) })...)
}

// signalHandler is the function that the latest [HandleSignals] gave.
var signalHandler atomic.Pointer[func(unix.Signal)]

// HandleSignals passes the signals of [CatchSignals] to handle, one at a time, until restore is called. They then go to the
// earlier handler again, or nowhere. If they cannot be caught, they keep their default effect.
func HandleSignals(handle func(unix.Signal)) (restore func()) {
	earlier := signalHandler.Swap(&handle)
	startHandlingSignals.Do(func() {
		if caught, err := CatchSignals(); err == nil {
			go dispatchSignals(caught)
		}
	})
	return func() { signalHandler.Store(earlier) }
}

var startHandlingSignals sync.Once

func dispatchSignals(caught <-chan os.Signal) {
	for number := range caught {
		if handle := signalHandler.Load(); handle != nil {
			(*handle)(number.(unix.Signal))
		}
	}
}

// Forward acts on a signal that lockrun has caught. Those that a terminal would send go to the command's
// process group, and others to the command alone. After SIGTSTP it returns when the shell continues the job.
func (s *Streams) Forward(number unix.Signal, to Command) {
	switch {
	case number == unix.SIGTSTP:
		s.suspend(to, false)
	case number == unix.SIGWINCH && s.Terminal != nil:
		s.Terminal.Resize()
	case number == unix.SIGCONT:
		if s.Terminal != nil {
			s.Terminal.makeRaw()
		}
	case number == unix.SIGHUP && s.Terminal != nil:
		to.SignalGroup(number)
		s.Terminal.PassOnHangUp()
	case number == unix.SIGINT, number == unix.SIGQUIT, number == unix.SIGHUP, number == unix.SIGWINCH:
		to.SignalGroup(number)
	default:
		to.Signal(number)
	}
}

// CommandStopped acts on a stop of the command. It suspends lockrun too, but only if the user has just typed Ctrl-Z:
// a command that could stop lockrun at will would escape the limits that lockrun enforces.
func (s *Streams) CommandStopped(by unix.Signal, command Command) {
	if s.Terminal != nil && s.Terminal.JustTyped(unix.SIGTSTP) {
		s.suspend(command, true)
	} else if s.hasPty && by == unix.SIGTSTP {
		command.SignalGroup(unix.SIGCONT) // nobody else could continue it
	}
}

// suspend stops the command, and lockrun with its process group if asked. It returns when the shell
// continues the job. Meanwhile the terminal is as the caller had it.
func (s *Streams) suspend(command Command, withGroup bool) {
	command.SignalAll(unix.SIGSTOP)
	defer command.SignalAll(unix.SIGCONT)
	if s.Terminal == nil {
		stopSelf(withGroup)
	} else {
		s.Terminal.whileRestored(func() { stopSelf(withGroup) })
	}
}

// stopSelf takes SIGTSTP's default action, bypassing the handler. Unlike SIGSTOP, that does
// nothing if no shell is there to continue the job.
func stopSelf(withGroup bool) {
	type sigaction struct{ handler, flags, restorer, mask uint64 }
	const byDefault, ignore = 0, 1
	swap := func(action sigaction) (old sigaction) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
		return old
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swap(swap(sigaction{handler: ignore}))
	if withGroup {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swap(sigaction{handler: byDefault})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
