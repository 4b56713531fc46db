package nsexec

import "golang.org/x/sys/unix"

// HandOver returns the socket of an idle executor, for another process to [Attach] to.
func (e *Executor) HandOver() (int, error) {
	if err := e.Plan().Send(); err != nil { // its reply is the one that Attach waits for
		return -1, err
	}
	socket := e.socket
	e.socket = -1
	return socket, nil
}

// AskToStop is [Executor.StopSupervising], but the rest of the plan can still reply.
func (e *Executor) AskToStop() { _ = unix.Shutdown(e.socket, unix.SHUT_WR) }
