package assembly

func Bare()
func ClobbersFramePointer()
