package android.os;

@SuppressWarnings("serial")
public class RemoteException extends Exception {}
