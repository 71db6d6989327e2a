"""download -> recognise -> remap -> transform -> validate -> emit -> verify -> sample"""
