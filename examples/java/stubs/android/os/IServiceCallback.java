package android.os;

public interface IServiceCallback extends IInterface {
    void onRegistration(String name, IBinder binder) throws RemoteException;

    abstract class Stub extends Binder implements IServiceCallback {
        public native IBinder asBinder();
    }
}
