package pool

import "os"

// pipes are a run's stdout and stderr.
type pipes struct{ readEnds, writeEnds [2]*os.File }

func openPipes(open func() (readEnd, writeEnd *os.File, err error)) (p pipes, err error) {
	for i := range p.readEnds {
		if p.readEnds[i], p.writeEnds[i], err = open(); err != nil {
			p.close()
			return pipes{}, err
		}
	}
	return p, nil
}

func (p pipes) close() {
	closeFiles(p.readEnds[:])
	closeFiles(p.writeEnds[:])
}

// closeFiles ignores nil and closed files.
func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// sparePipes holds those of the next run, which are made while a command runs.
type sparePipes chan pipes

func (s sparePipes) take() (pipes, error) {
	select {
	case spare := <-s:
		return spare, nil
	default:
		return openPipes(os.Pipe)
	}
}

func (s sparePipes) refill() {
	if len(s) == cap(s) {
		return
	}
	if spare, err := openPipes(os.Pipe); err == nil { // Otherwise the next run says why not.
		select {
		case s <- spare:
		default:
			spare.close()
		}
	}
}

func (s sparePipes) close() {
	select {
	case spare := <-s:
		spare.close()
	default:
	}
}
